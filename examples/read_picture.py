"""Read a record from a picture, with a small vision-language model."""

from PIL import Image, ImageDraw, ImageFont
from pydantic import BaseModel

import constrain


class Ticket(BaseModel):
    passenger: str
    destination: str
    seat: int


def draw_ticket() -> Image.Image:
    picture = Image.new("RGB", (512, 256), "white")
    lines = "Passenger: Maria Lopez\nDestination: Lisbon\nSeat: 42"
    ImageDraw.Draw(picture).multiline_text((24, 40), lines, "black", ImageFont.load_default(40), spacing=20)
    return picture


model = constrain.load("HuggingFaceTB/SmolVLM-256M-Instruct")
content = [{"type": "image", "image": draw_ticket()}, {"type": "text", "text": "Read this ticket, as JSON."}]
print(repr(constrain.generate_json(model, Ticket, [{"role": "user", "content": content}], schema_in_prompt=False)))
