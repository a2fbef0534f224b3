import pytest

from kernelyard.cli.case_files import read_cases
from kernelyard.errors import Refused
from kernelyard.schema import Request, SuiteInfo
from kernelyard.suites.selection import select_cases

CASES = [{"layer": "up, gate", "k": 4096, "p": 0.5, "bias": True}, {"layer": "down", "k": 14336, "p": 1.0}]
SUITE = SuiteInfo(name="s", params={}, cases=CASES[:1], impls=["a"], default_impls=["a"])
FIRST, SECOND = (
    '{"layer": "up, gate", "k": 4096, "p": 0.5, "bias": true}',
    '{"layer": "down", "k": 14336, "p": 1',
)


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "shapes"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        file = read_cases(path)
        try:
            return select_cases(SUITE, Request(cases=file.cases), cpu=False)
        except Refused as refusal:
            raise Refused(file.located(str(refusal))) from None

    return read


@pytest.mark.parametrize(
    "text",
    [
        'layer,k,p,bias\n"up, gate",4096,0.5,true\ndown,14336,1,\n',
        '\ufeffLayer,K,P,Bias,,\r\n"up, gate","4,096",0.50,TRUE,,\r\n,,,,,\r\ndown,"14,336",1.00,,,\r\n',
        "sep=;\rlayer;k;p;bias\rup, gate;4.096;0,5;yes\rdown;14\N{NO-BREAK SPACE}336;1,0",
        "\tOur shapes\t\t\n\n\tlayer\tk\tp\tbias\n\tup, gate\t4096.0\t5.00E-01\t1\n\tdown\t14336\t1\t\n",
        '# From a profile, by layer\nlayer, k, p, bias\n"up, gate", 4096, .5, True\n down , 14336, 1\n',
        f"[{FIRST},\n{SECOND}}}]",
        f'{{"cases": [{FIRST}, {SECOND}}}]}}',
        f'\ufeff{FIRST}\r\n\r\n{SECOND}, "bias": null}}\r\n',
    ],
)
def test_every_form_gives_the_same_cases(read, text):
    assert repr(read(text)) == repr(CASES)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('layer,k\n"two\nlines",1\n\nup,4k\n', r"line 5, column 2 \(k\): k cannot be \"4k\""),
        ("layer,k\n#REF!,1\n", r"line 2, column 1 \(layer\): #REF!"),
        ("layer,k\nup,4,096\n", "line 2, column 3: '096' is under no name"),
        ("layer;k\nup;32.000\n", r"line 2, column 2 \(k\).*32 or 32000"),
        ('layer,p\nup,"1,250"\n', r"line 2, column 2 \(p\)"),
        ("layer,k\nup,1\nTotal,1\n", "line 3: a row of totals"),
        ("k,p,k\n1,2,3\n", "line 1, column 3: two columns"),
        ("k,notes\n1,x\n", r"column 2 \(notes\).*valid: layer, k"),
        ("k,Notes (x)\n1,x\n", r"column 2 \(Notes \(x\)\).*valid: layer, k"),
        ('layer,k\n"up,1\ndown,2\n', "line 2: check its quotes"),
        ("16,4096\n", "names its columns"),
        ("layer,k\n", "no cases"),
        ("k\n" + "1\n" * 2001, "limit of 2000 cases"),
        ("layer,k\n".encode("utf-16"), "CSV UTF-8"),
        ('{"k": 1}\n{"k": }\n', "line 2, column 7"),
        ('{"k": 1}\n\n{"k": [1, 2]}\n', r"line 3: \[1, 2\] is not a number"),
        ('[{"k": 1}, {"k": 1.5}]', "case 2: k cannot be 1.5"),
        ("[[16, 4096]]", "a case is an object"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_mistake_is_named_with_its_place(read, content, words):
    with pytest.raises(Refused, match=words):
        read(content)
