from gatorpy.text.columns import Column, format_table

COLUMNS = [Column("Name", is_text=True), Column("N")]


def test_text_is_set_left_and_numbers_right_by_their_width_on_screen():
    assert format_table(COLUMNS, [["日本語", "1"], ["e\u0301", "200"]]) == [
        "Name      N",
        "日本語    1",
        "e\u0301       200",
    ]


def test_a_narrow_terminal_shortens_names_in_the_middle_and_never_numbers():
    row = ["start_" + "x" * 100 + "_end", "1,000,000"]
    assert format_table(COLUMNS, [row], width=30)[1] == "start_xx...xxxx_end  1,000,000"
    assert format_table(COLUMNS, [row], width=5)[1].endswith("  1,000,000")
