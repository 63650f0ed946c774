"""The classification and text-to-SQL examples."""


def test_the_classification_example(run_example):
    assert [line.split()[0] for line in run_example("classify_reviews")] == ["Positive", "Negative"] * 2


def test_the_text_to_sql_example(run_example):
    highest, in_lisbon = run_example("query_database")[2::3]
    assert highest.strip() == "[(72000,)]"
    assert [name in in_lisbon for name in ("Maria", "Kenji", "Amina")] == [True, False, True]
