"""Names: shortened, found by what is typed, and written as CSV."""

import csv
import random

import pytest

from gatorpy import CaptureError
from gatorpy.analysis.profile.function_search import find_function
from gatorpy.commands.report.csv import format_csv
from gatorpy.commands.report.heading import wrapped
from gatorpy.text.names import shorten, text_width

METHOD = "boost::asio::detail::reactor<int, std::vector<char> >::run(long, std::string const&)"


@pytest.mark.parametrize(
    ("name", "width", "short"),
    [
        (METHOD, 90, METHOD),
        (METHOD, 70, "boost::asio::detail::reactor<int, std::vector<char> >::run(...)"),
        (METHOD, 50, "boost::asio::detail::reactor<...>::run(...)"),
        (METHOD, 36, "...::detail::reactor<...>::run(...)"),
        (METHOD, 14, "...::run(...)"),
        ("std::ostream::operator<<(unsigned long long)", 30, "std::ostream::operator<<(...)"),
        ("std::operator<<char, std::allocator<char> >", 20, "std::operator<<...>"),
        ("operator< <char, std::allocator<char> >", 20, "operator< <...>"),
        ("a::Less<std::string>::operator()(int, int)", 30, "a::Less<...>::operator()(...)"),
        ("(anonymous namespace)::Parser::next", 20, "...::Parser::next"),
        ("app::server::accept::{lambda(int)#1}", 30, "...::accept::{lambda(int)#1}"),
        ("<alloc::vec::Vec<T, A> as core::ops::Drop>::drop", 20, "<Vec>::drop"),
        ("core::fmt::write::h0123456789abcdef", 20, "core::fmt::write"),
        ("net/http.(*connection).serve", 24, "net/http.(...tion).serve"),
        ("a_very_long_name_in_plain_c", 13, "a_ver...ain_c"),
    ],
)
def test_a_name_gives_up_what_matters_least_first(name, width, short):
    assert shorten(name, width) == short


def test_any_name_fits_any_width():
    chance = random.Random(1)
    pieces = [*"<>(){}[] .", "::", "operator", "->", "name", "日本", "e\u0301", " as "]
    for _ in range(500):
        name, width = "".join(chance.choices(pieces, k=30)), chance.randrange(1, 50)
        assert text_width(shorten(name, width)) <= width


def test_a_figure_is_not_parted_from_its_unit():
    assert wrapped("behind hog (2.55 s). 3 steps", 17) == ["behind hog", "(2.55 s). 3 steps"]


FUNCTIONS = [
    ("parse", "/bin/app"),
    ("Parse", "/bin/app"),
    ("parse_all", "/bin/app"),
    (METHOD, "/bin/app"),
    ("rerun", "/bin/app"),
    ("memcpy", "/lib/libc.so.6"),
    ("memcpy", "[kernel]"),
    ("memcpy@plt", "/bin/app"),
    ("fold.isra.0", "/bin/app"),
    ("folder", "/bin/app"),
]


@pytest.mark.parametrize(
    ("typed", "place"),
    [
        ("parse", 0),
        (" Parse\r\n", 1),
        ("PARSE_ALL", 2),
        ("parse_all()", 2),
        ("run", 3),
        ("Reactor::run", 3),
        ("asio", 3),
        (shorten(METHOD, 36), 3),
        ("memcpy@libc.so.6", 5),
        ("memcpy@kernel", 6),
        ("memcpy@plt", 7),
        ("fold", 8),
        ("folder (inlined)", 9),
    ],
)
def test_a_function_is_found_by_the_closest_rule(typed, place):
    assert find_function(typed, FUNCTIONS) == FUNCTIONS[place]


def test_an_ambiguous_name_lists_what_to_type_for_each():
    with pytest.raises(CaptureError, match="any of 2") as error:
        find_function("memcpy", FUNCTIONS)
    assert [find_function(fix, FUNCTIONS) for fix in error.value.fixes] == FUNCTIONS[5:7]


def test_a_near_miss_is_offered_and_not_taken():
    with pytest.raises(CaptureError, match=r"Did you mean parse_all\?"):
        find_function("prase_all", FUNCTIONS)


@pytest.mark.parametrize("name", ["=cmd()", "+1", "-1", "@SUM(A1)", "  =1", '=a("b,c")', "\uff1d1"])
def test_a_name_that_a_spreadsheet_would_run_stays_text(name):
    assert list(csv.reader(format_csv([{name: name, "n": -1.5}]))) == [
        [f"'{name}", "n"],
        [f"'{name}", "-1.5"],
    ]


def test_csv_has_no_control_characters_and_no_formula_after_a_semicolon():
    lines = list(format_csv([{"name": "\t=1\r\n\x1b[2J;=2"}]))
    assert list(csv.reader(lines))[1] == [r"\t=1\r\n\x1b[2J;'=2"]


def test_maps_become_columns_and_what_was_not_measured_is_empty():
    rows = [{"s": None, "ok": True}, {"s": {"a": 1}, "ok": False}, {"s": {"b": 0}, "ok": None}]
    assert list(format_csv(rows)) == ["s.a,s.b,ok", ",,true", "1,,false", ",0,"]
