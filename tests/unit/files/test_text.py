import pytest

from glyphline import GlyphlineError
from glyphline.files.text import decode_start, decode_text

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
def test_a_code_page_is_guessed_and_a_word_is_shown_as_it_was_read(encoding, caplog):
    text = f"x.png,{WORDS[encoding]}\n"
    assert decode_text(text.encode(encoding), "a.csv") == text
    assert f"Read as {encoding}" in caplog.text
    assert f"which is a guess, it holds 'x.png,{WORDS[encoding]}'" in caplog.text


@pytest.mark.parametrize("end", ["", "\x1a"], ids=["plain", "with the end mark of DOS"])
@pytest.mark.parametrize("encoding", WORDS)
def test_one_word_in_a_long_file_is_shown_as_guessed_and_its_encoding_can_be_set(
    encoding, end, caplog
):
    text = f"{ROWS}x.png,{WORDS[encoding]}\n{end}"
    guessed = decode_text(text.encode(encoding), "a.csv")
    assert guessed.startswith(ROWS)
    assert guessed == text or encoding != "cp1252"  # one word is too little to tell the others by
    assert repr(guessed.split()[20_000]) in caplog.text
    assert decode_text(text.encode(encoding), "a.csv", encoding) == text


@pytest.mark.parametrize("label", ["ab1", "żółć"])
def test_a_stray_nul_does_not_make_a_long_file_utf_16(label):
    text = f"key,text\n000_2.png,{label}\0\n{ROWS}x.png,Zähler\n"
    assert decode_text(text.encode(), "a.csv") == text


def test_utf_16_without_a_mark_is_shown_as_a_guess_since_a_stray_nul_can_pass_for_it(caplog):
    text = "key,text\n000_2.png,ab1\0\nx.png,Zähler\n"
    assert decode_text(text.encode(), "a.csv") == text or "which is a guess" in caplog.text
    assert decode_text(text.encode(), "a.csv", "utf-8") == text
    assert decode_text(ROWS.encode("utf-16-le"), "b.csv") == ROWS
    assert "b.csv is not UTF-8. Read as utf-16-le" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("word", ["川うメう", "小灣中大灣", "車臺大車灣", "счётчик"])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_utf_16_is_read_even_where_its_bytes_look_like_ascii(encoding, word, count):
    text = "".join(f"img/{number}.png\t{word}\n" for number in range(count))
    assert decode_text(text.encode(encoding), "a.txt") == text


@pytest.mark.parametrize("rows", ["", ROWS], ids=["short", "long"])
def test_the_end_mark_of_dos_does_not_hide_utf_8(rows):
    text = f"{rows}x.png,é\n\x1a"
    assert decode_text(text.encode(), "a.csv") == text


@pytest.mark.parametrize("encoding", WORDS)
def test_a_tiny_file_that_looks_binary_is_refused_until_its_encoding_is_set(encoding):
    text = f"x.png,{WORDS[encoding]}\n\x1a"
    with pytest.raises(GlyphlineError, match="Save it as UTF-8"):
        decode_text(text.encode(encoding), "a.csv")
    assert decode_text(text.encode(encoding), "a.csv", encoding) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "utf-32", "gb18030"])
@pytest.mark.parametrize("size", [4096, 4100, 4104])
def test_the_start_of_a_file_is_read_wherever_it_is_cut(encoding, size):
    data = ("北京/停车场.png,中国银行\r\n" * 1000).encode(encoding)
    assert decode_start(data[:size]).startswith("北京/停车场.png,中国银行\n" * 10)


def test_the_users_encoding_holds_except_against_a_mark():
    assert decode_text("Ω".encode("cp1253"), "a", "cp1253") == "Ω"
    assert decode_text("Ω".encode("utf-8-sig"), "a", "cp1253") == "Ω"
    with pytest.raises(GlyphlineError, match="a is not ascii text"):
        decode_text("Ω".encode(), "a", "ascii")
