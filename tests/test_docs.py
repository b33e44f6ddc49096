from docs.write_reference import PAGE, render


def test_the_reference_page_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == render(), "run: python docs/write_reference.py"
