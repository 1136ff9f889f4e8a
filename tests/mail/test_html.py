from itertools import permutations

import pytest

from mailfilter.mail.html import Renderer

with_filler = pytest.mark.parametrize("filler", ["", "<i></i>" * 1500], ids=["small", "large"])


def render_html(source):
    return Renderer().render_page(source)


def list_urls(source):
    page = render_html(source)
    return [url for url, _ in page.anchors] + page.image_urls


def test_blocks_separate_words_and_inline_tags_do_not():
    source = "<title>t</title><style>p{}</style><TABLE><TD>one</TD><TD>t<b>w</b><!-- x -->o</TABLE>three<br/>f&ouml;ur"
    assert render_html(source).visible.split() == ["one", "two", "three", "föur"]


def test_display_property_decides_word_breaks():
    source = "o<div style=display:inline>n</div><b hidden>x</b>e<b style=display:block>two</b>"
    assert render_html(source).visible.split() == ["one", "two"]


@pytest.mark.parametrize(
    "source",
    [
        '<div style="DISPLAY : none">secret</div>',
        '<div style="visibility:hidden"><b>secret</b></div>',
        "<div hidden>secret</div>",
        '<span style="font-size:0">secret</span>',
        '<span style="font-size:1px !important">secret</span>',
        '<p style="opacity:0">secret</p>',
        '<p style="position:absolute;left:-9999px">secret</p>',
        '<p style="max-height:0;overflow:hidden">secret</p>',
        '<font color="#FFFFFF">secret</font>',
        '<font color="fefefe">secret</font>',
        '<span style="color:rgb(255, 255, 254)">secret</span>',
        '<p style="color:#123456;background:#123456">secret</p>',
        '<p style="background:linear-gradient(#000,#010101)">secret</p>',
        '<table><td bgcolor="black">secret</table>',
        '<p style="display:none;display:nonsense">secret</p>',
        "<p style=\"content:';display:block';display:none;a:url(;display:block;)\">secret</p>",
        '<style>.a, .b {display:none}</style><p class="b">secret</p>',
        '<style>.b{display:block}.b{display:none}</style><p class="b">secret</p>',
        '<style>/* } */ @import "a{"; .\\62 {display:none}</style><p class="b">secret</p>',
        '<style>.b{height:0} div{overflow:hidden}</style><div class="b">secret</div>',
        '<style>@media not print{@media (width>=600px){.b{display:none}}}</style><p class="b">secret</p>',
        '<p class="b">secret</p><style>.b{display:none</style>',
    ],
)
@with_filler
def test_hidden_text_is_separated(source, filler):
    assert render_html(f"<body>{source}<p>shown</p>{filler}") == ("shown", "", "secret", [], [])


@pytest.mark.parametrize(
    "source",
    [
        '<div style="font-size:0px"><div style="font-size:13px">shown</div></div>',
        '<style>.a{font-size:16px}</style><div style="font-size:0"><p class="a">shown</div>',
        '<table><td bgcolor="#003366"><a style="color:#ffffff">shown</a></table>',
        '<style>.a{background:#102040}</style><div class="a"><p style="color:#fff">shown</div>',
        '<style>@media (max-width:600px) { .wide {display:none} }</style><p class="wide">shown</p>',
        '<style>.a{display:none}@media (min-width:1px){.a{display:block}}</style><p class="a">shown</p>',
        '<style media="print">p{display:none}</style><p>shown</p>',
        "<style>@media (prefers-color-scheme:dark){p{color:#fff}}</style><p>shown</p>",
        "<style>p:hover,p::before,div>p,i+p{display:none}</style><div><center><p>shown</div>",
        "<style>p,,{display:none}</style><p>shown</p>",
        '<style>p{display:none}</style><p style="display:block">shown</p>',
        '<div style="visibility:hidden"><p style="visibility:visible">shown</div>',
        '<span style="max-height:0;overflow:hidden">shown</span>',
        '<p style="left:-9999px">shown</p>',
        '<p style="font-size:0.9em;font-size-adjust:inherit">shown</p>',
        '<p style="color:#ff0000">shown</p>',
        "<details open>shown</details>",
        "<details> <summary>shown</summary></details>",
    ],
)
def test_honest_templates_hide_nothing(source):
    assert render_html(source) == ("shown", "", "", [], [])


@pytest.mark.parametrize(
    "source",
    [
        '<p style="color:#fff;background:url(a.png)">maybe</p>',
        '<p style="color:#e0e0e0">maybe</p>',
        '<p style="font-size:calc(1px - 1px)">maybe</p>',
        "<style>@supports (display:grid){p{display:none}}</style><p>maybe</p>",
        "<style>p{display:none} p:nth-child(1){display:block}</style><p>maybe</p>",
        '<p style="color:#fff;text-shadow:0 0 0 #000">maybe</p>',
        "<details>maybe</details>",
        "<div>" * 6000 + "maybe",
        "<style>" + "".join(f"[a{number}]{{top:0}}" for number in range(9000)) + "</style>maybe",
        "<div hidden>" + "<div>" * 600 + "</div>" * 600 + "maybe",
        "<p><b style='" + "a" * 10_000 + "'></p>" + "<p> " * 100 + "maybe",
    ],
    ids=lambda source: source[:50],
)
def test_undecidable_text_is_doubtful(source):
    assert render_html(source) == ("", "maybe", "", [], [])


@pytest.mark.parametrize(
    "source",
    [
        '<p style="display:none">http://decoy.example/</p>',
        '<p hidden><a href="http://decoy.example/">text</a><img src="http://decoy.example/"></p>',
        '<a href="http://decoy.example/" style="font-size:0">text</a>',
        '<a href="http://decoy.example/"> <b></b><!-- text --></a>',
        '<a href="http://decoy.example/"><img hidden src="http://decoy.example/"></a>',
        '<form hidden action="http://decoy.example/"></form>',
        '<!-- <a href="http://decoy.example/">text</a> -->',
        '<i title="http://decoy.example/"></i><script>"http://decoy.example/"</script>',
    ],
)
@with_filler
def test_invisible_link_is_ignored(source, filler):
    assert list_urls(f'<body>{source}<a href="http://real.example/">shown</a>{filler}') == ["http://real.example/"]


def test_collects_followable_links_and_images():
    source = '<img src=pixel><a href=one><b><img src=banner></b></a><form action=two></form><area href="t&#104;ree">'
    assert list_urls(source) == ["one", "two", "three", "pixel", "banner"]


@pytest.mark.parametrize("tag", ["p", "P class=a", "br/", "/div", "h3\n", "blockquote", "TaBlE><td"])
def test_block_tag_is_word_break(tag):
    assert render_html(f"<div>é one<{tag}>two").visible.split() == ["é", "one", "two"]


@pytest.mark.parametrize("tag", ["b", "param", "divx", "pé", "tablex", "/span"])
def test_tag_with_block_name_prefix_is_no_word_break(tag):
    assert render_html(f"one<{tag}>two").visible == "onetwo"


@pytest.mark.parametrize("suffix", ["", "<", "</", "<p", "<blockquote"])
def test_accepts_truncated_html(suffix):
    assert render_html(f"one {suffix}").visible.split()[0] == "one"


@pytest.mark.parametrize("outer, inner", list(permutations(["a", "b", "i", "s", "U", "font"], 2)))
def test_end_tag_closes_its_own_element_in_large_html(outer, inner):
    page = render_html(f"{'<em></em>' * 1500}<{outer} hidden>secret<{inner}></{outer}>shown")
    assert (page.visible, page.hidden) == ("shown", "secret")


@pytest.mark.parametrize("tag", ["b", "big", "code", "em", "font", "i", "s", "small", "strike", "strong", "tt", "u"])
@pytest.mark.parametrize("convert_case", [str.lower, str.upper])
def test_many_unclosed_formatting_elements_do_not_reveal_hidden_text(tag, convert_case):
    unclosed_tags = [f"<{convert_case(tag)} a={number}><span>" for number in range(20)]
    page = render_html(f"<p><a hidden>{''.join(unclosed_tags)}<p>last")
    assert page == ("", "last", "", [], [])


def test_formatting_element_is_reopened_with_its_style():
    unclosed_tags = "".join(f"<b a={number}>" for number in range(14))
    assert render_html(f"<p><font color=white>{unclosed_tags}<p>secret") == ("", "", "secret", [], [])


def test_style_sheet_in_template_is_inert():
    assert render_html("<template><style>p{display:none}</style></template><p>shown").visible == "shown"


def test_style_sheet_in_svg_element_named_template_applies():
    source = "<svg><template><style>p{display:none}</style></template></svg><p>secret</p>shown"
    assert render_html(source) == ("shown", "", "secret", [], [])


def test_element_with_thousands_of_attributes_is_rendered():
    attributes = " ".join(f"a{number}" for number in range(5000))
    assert render_html(f"<p {attributes} hidden>secret</p>shown") == ("shown", "", "secret", [], [])


@pytest.mark.parametrize(
    "template",
    ["<p style=font-size:{}px>", "<style>p{{opacity:{}}}</style><p>", "<style>p:nth-child({}){{color:red}}</style><p>"],
)
def test_css_integer_beyond_conversion_limit_makes_text_doubtful(template):
    assert render_html(template.format("1" * 5000) + "maybe") == ("", "maybe", "", [], [])
