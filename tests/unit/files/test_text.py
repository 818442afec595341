import pytest

from glyphline import GlyphlineError
from glyphline.files.text import decode_text

ROWS = "".join(f"img/{number}.png,ab{number}\n" for number in range(20_000))
WORDS = {
    "cp1252": "Zähler",
    "cp1250": "příliš",
    "cp1251": "счётчик",
    "big5": "臺灣車牌",
    "cp932": "メーター",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize(
    "text", ["", "7", "é", "汉", "😀", "GIF89a", "+ADw-a+AD4-", "счётчик" * 30]
)
def test_unicode_is_read_without_a_warning_however_short(text, encoding, caplog):
    assert decode_text(text.encode(encoding), "a.txt") == text
    assert not caplog.records


@pytest.mark.parametrize("encoding", WORDS)
def test_one_word_in_a_long_file_tells_its_code_page(encoding):
    text = f"{ROWS}x.png,{WORDS[encoding]}\n"
    assert decode_text(text.encode(encoding), "a.csv") == text


@pytest.mark.parametrize("rows", ["", ROWS], ids=["short", "long"])
@pytest.mark.parametrize("label", ["ab1", "żółć"])
def test_a_stray_nul_does_not_make_a_file_utf_16(label, rows):
    text = f"key,text\n000_2.png,{label}\0\n{rows}x.png,Zähler\n"
    assert decode_text(text.encode(), "a.csv") == text


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("word", ["川うメう", "小灣中大灣", "車臺大車灣", "счётчик"])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_utf_16_is_read_even_where_its_bytes_look_like_ascii(encoding, word, count):
    text = "".join(f"img/{number}.png\t{word}\n" for number in range(count))
    assert decode_text(text.encode(encoding), "a.txt") == text


@pytest.mark.parametrize("rows", ["", ROWS], ids=["short", "long"])
@pytest.mark.parametrize("encoding", [*WORDS, "utf-8"])
def test_the_end_mark_of_dos_does_not_hide_the_encoding(encoding, rows):
    text = f"{rows}x.png,{WORDS.get(encoding, 'é')}\n\x1a"
    assert decode_text(text.encode(encoding), "a.csv") == text


def test_the_users_encoding_holds_except_against_a_mark():
    assert decode_text("Ω".encode("cp1253"), "a", "cp1253") == "Ω"
    assert decode_text("Ω".encode("utf-8-sig"), "a", "cp1253") == "Ω"
    with pytest.raises(GlyphlineError, match="a is not ascii text"):
        decode_text("Ω".encode(), "a", "ascii")
