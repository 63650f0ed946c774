"""Complete a line of Python so that only an object's real attributes can follow its name and a dot."""

import re

import constrain

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CODE = "account = Account()\n\n# Pay 50 into the account.\n"


class Account:
    def deposit_cash(self, amount: int) -> None: ...
    def withdraw_cash(self, amount: int) -> None: ...


def only_real_attributes(**objects: object) -> constrain.Monitor:
    def attributes(text: str) -> list[str] | None:
        owner = re.split(r"\W", text[:-1])[-1]
        return [name for name in dir(objects[owner]) if not name.startswith("_")] if owner in objects else None

    return constrain.Monitor(".", attributes)


def main() -> None:
    model = constrain.load(MODEL, dtype="float32", chat_template=False)
    line = "account." + constrain.Text(stop="\n", max_tokens=12)
    for label, constraint in ("unchecked", line), ("checked", line & only_real_attributes(account=Account())):
        print(f"{label}: {constrain.generate(model, constraint, CODE).text}", end="")


if __name__ == "__main__":
    main()
