r"""The Unicode properties that ECMA-262 lets `\p{...}` name.

The `regex` package has their members. It also takes more properties and looser spellings, such as `\p{H}` and `\p{LU}`,
with which a pattern has no `u` flag in ECMA-262, and so another meaning.
"""

import re

from constrain.automata.charset import CharSet
from constrain.automata.unicode_tables import unicode_property

_CATEGORIES = """
    C Other Cc Control cntrl Cf Format Cn Unassigned Co Private_Use Cs Surrogate L Letter LC Cased_Letter
    Ll Lowercase_Letter Lm Modifier_Letter Lo Other_Letter Lt Titlecase_Letter Lu Uppercase_Letter
    M Mark Combining_Mark Mc Spacing_Mark Me Enclosing_Mark Mn Nonspacing_Mark
    N Number Nd Decimal_Number digit Nl Letter_Number No Other_Number
    P Punctuation punct Pc Connector_Punctuation Pd Dash_Punctuation Pe Close_Punctuation Pf Final_Punctuation
    Pi Initial_Punctuation Po Other_Punctuation Ps Open_Punctuation
    S Symbol Sc Currency_Symbol Sk Modifier_Symbol Sm Math_Symbol So Other_Symbol
    Z Separator Zl Line_Separator Zp Paragraph_Separator Zs Space_Separator
"""
_BINARY = """
    ASCII_Hex_Digit AHex Alphabetic Alpha Bidi_Control Bidi_C Bidi_Mirrored Bidi_M Case_Ignorable CI Cased
    Changes_When_Casefolded CWCF Changes_When_Casemapped CWCM Changes_When_Lowercased CWL
    Changes_When_NFKC_Casefolded CWKCF Changes_When_Titlecased CWT Changes_When_Uppercased CWU Dash
    Default_Ignorable_Code_Point DI Deprecated Dep Diacritic Dia Emoji Emoji_Component EComp Emoji_Modifier EMod
    Emoji_Modifier_Base EBase Emoji_Presentation EPres Extended_Pictographic ExtPict Extender Ext
    Grapheme_Base Gr_Base Grapheme_Extend Gr_Ext Hex_Digit Hex IDS_Binary_Operator IDSB IDS_Trinary_Operator IDST
    ID_Continue IDC ID_Start IDS Ideographic Ideo Join_Control Join_C Logical_Order_Exception LOE Lowercase Lower Math
    Noncharacter_Code_Point NChar Pattern_Syntax Pat_Syn Pattern_White_Space Pat_WS Quotation_Mark QMark Radical
    Regional_Indicator RI Sentence_Terminal STerm Soft_Dotted SD Terminal_Punctuation Term Unified_Ideograph UIdeo
    Uppercase Upper Variation_Selector VS White_Space WSpace space XID_Continue XIDC XID_Start XIDS
"""
_EXPRESSIONS = {
    **{name: name for name in ("Any", "ASCII", "Assigned")},
    **{name: f"{name}=Yes" for name in _BINARY.split()},
    **{kind + name: f"gc={name}" for name in _CATEGORIES.split() for kind in ("", "gc=", "General_Category=")},
}
# Scripts come with each version of Unicode, so only the form of their names is fixed.
_SCRIPT = re.compile(r"(?:sc|scx|Script|Script_Extensions)=(?:[A-Z][a-z]+(?:_[A-Z][a-z]*)*|SignWriting)")


def ecma_property(name: str) -> CharSet | None:
    """The members of what stands between the braces, or None if ECMA-262 has no such property."""
    expression = name if _SCRIPT.fullmatch(name) else _EXPRESSIONS.get(name)
    return None if expression is None else unicode_property(expression)
