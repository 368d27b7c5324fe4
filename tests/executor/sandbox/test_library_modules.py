"""The standard library's modules work on data in memory, and reach no file."""

import pytest

from executor.sandbox.modules import MODULES

WORKING = {
    "html": (
        """
        import html.entities, html.parser
        class Links(html.parser.HTMLParser):
            def __init__(self): super().__init__(); self.found = []
            def handle_starttag(self, tag, attributes): self.found.append(dict(attributes)["href"])
        def run():
            links = Links(); links.feed('<a href="/?a&amp;b">')
            return [links.found, html.entities.html5["eacute;"]]
        """,
        [["/?a&b"], "é"],
    ),
    "xml": (
        """
        import io, xml.etree.ElementTree as ET
        from xml.dom import minidom
        from xml.sax.saxutils import escape
        def run():
            root = ET.parse(io.BytesIO("<?xml version='1.0' encoding='cp1252'?><a><b n='1'>é</b></a>".encode("cp1252"))).getroot()
            ET.SubElement(root, "c").text = "<"
            try: ET.fromstring("<a>")
            except ET.ParseError as error: position = error.position
            return [root.findtext(".//b[@n='1']"), ET.tostring(root[1], "unicode"), position, escape("&"),
                    minidom.parseString("<a><b/></a>").documentElement.toprettyxml(" ")]
        """,
        ["é", "<c>&lt;</c>", [1, 3], "&amp;", "<a>\n <b/>\n</a>\n"],
    ),
    "archives": (
        """
        import bz2, csv, gzip, io, lzma, tarfile, zipfile
        def run():
            zipped, tarred = io.BytesIO(), io.BytesIO()
            with zipfile.ZipFile(zipped, "w", zipfile.ZIP_DEFLATED) as archive: archive.writestr("é.csv", "a,b")
            with tarfile.open(fileobj=tarred, mode="w:gz") as archive:
                entry = tarfile.TarInfo("a"); entry.size = 1; archive.addfile(entry, io.BytesIO(b"t"))
            tarred.seek(0)
            return [list(csv.reader(io.TextIOWrapper(zipfile.ZipFile(zipped).open("é.csv"), "utf-8"))),
                    tarfile.open(fileobj=tarred).extractfile("a").read().decode(),
                    gzip.open(io.BytesIO(gzip.compress(b"g")), "rt").read(),
                    [module.decompress(module.compress(b"x")).decode() for module in (bz2, lzma)]]
        """,
        [[["a", "b"]], "t", "g", ["x", "x"]],
    ),
    "email": (
        """
        import email, email.policy, email.utils
        from email.message import EmailMessage
        from email.mime.text import MIMEText
        def run():
            sent = EmailMessage(); sent["Subject"] = "Größe"; sent["To"] = "Ada <ada@example.com>"
            sent.set_content("Hi"); sent.add_attachment(b"1", "application", "pdf", filename="a.pdf")
            read = email.message_from_bytes(sent.as_bytes(), policy=email.policy.default)
            return [read["Subject"], read["To"].addresses[0].domain, read.get_body().get_content(),
                    [part.get_filename() for part in read.iter_attachments()], MIMEText("é").get_payload(),
                    email.utils.parsedate_to_datetime("2 Jan 2030 03:00 +0100")]
        """,
        ["Größe", "example.com", "Hi\n", ["a.pdf"], "w6k=\n", "2030-01-02T03:00:00+01:00"],
    ),
    "settings and small modules": (
        """
        import array, ast, codecs, configparser, fnmatch, graphlib, http.cookies, mimetypes, plistlib, pprint, shlex, tomllib
        from json.decoder import JSONDecodeError
        def run():
            settings = configparser.ConfigParser(); settings.read_string("[a]\\nn = 1")
            return [tomllib.loads("day = 2030-01-02"), settings["a"].getint("n"), plistlib.loads(plistlib.dumps([1])),
                    shlex.split("a 'b c'"), fnmatch.fnmatch("a.py", "*.py"), mimetypes.guess_type("a.pdf")[0],
                    graphlib.TopologicalSorter({2: [1]}).static_order(), http.HTTPStatus(404).phrase,
                    http.cookies.SimpleCookie("a=1")["a"].value, pprint.pformat({1}), array.array("b", [1]),
                    ast.literal_eval("(1,)"), codecs.encode("a", "rot13")]
        """,
        [
            {"day": "2030-01-02"},
            1,
            [1],
            ["a", "b c"],
            True,
            "application/pdf",
            [1, 2],
            "Not Found",
            "1",
            "{1}",
            [1],
            [1],
            "n",
        ],
    ),
    "time zones beside them": (
        """
        import datetime, gzip, zoneinfo
        def run():
            gzip.compress(b"")
            try: zoneinfo.ZoneInfo("No/Where")
            except zoneinfo.ZoneInfoNotFoundError:
                return [datetime.datetime(2030, 7, 1, tzinfo=zoneinfo.ZoneInfo("Asia/Tokyo")),
                        "Asia/Tokyo" in zoneinfo.available_timezones()]
        """,
        ["2030-07-01T00:00:00+09:00", True],
    ),
}

WITH_A_PATH = """
    import configparser, gzip, io, tarfile, xml.etree.ElementTree as ET, zipfile
    def run(use: str, path: str):
        archive = zipfile.ZipFile(io.BytesIO(), "w"); archive.writestr("a", "")
        {
            "read": lambda: ET.parse(path),
            "write": lambda: gzip.open(path, "wb"),
            "read if it exists": lambda: configparser.ConfigParser().read(path),
            "size": lambda: zipfile.ZipInfo.from_file(path),
            "pack": lambda: tarfile.open(fileobj=io.BytesIO(), mode="w").add(path),
            "unpack": lambda: archive.extractall(path + ".d"),
            "pipe": lambda: tarfile.open(fileobj=io.BytesIO(), mode="w").makefifo(None, path + ".p"),
        }[use]()
"""


@pytest.mark.parametrize("case", WORKING)
def test_it_works_on_every_call(api, case):
    code, expected = WORKING[case]
    name = api.tool(code)
    assert [api.call(name).result for _ in range(2)] == [expected] * 2


def test_every_listed_module_loads_in_a_confined_worker(api):
    imports = [f"import {name} as module_{index}" for index, name in enumerate(sorted(MODULES))]
    assert api.run("\n".join([*imports, "def run(): return 1"])).result == 1


def test_a_path_is_refused_with_advice(api, tmp_path):
    """The message shows that the refusal does not depend on Landlock."""
    name = api.tool(WITH_A_PATH)
    (tmp_path / "a.xml").write_text("<a/>")
    for use in ("read", "write", "read if it exists", "size", "pack", "unpack", "pipe"):
        answer = api.call(name, {"use": use, "path": str(tmp_path / "a.xml")})
        assert "A tool has no files or network" in answer.error["message"], use


def test_a_modules_tables_are_fresh_for_each_call(api):
    code = """
        import html.entities, mimetypes, xml.etree.ElementTree as ET
        def run():
            seen = [ET.tostring(ET.Element("{urn:a}b"), "unicode"), mimetypes.guess_type("a.zz9")[0], "amp;" in html.entities.html5]
            ET.register_namespace("a", "urn:a"); mimetypes.types_map[".zz9"] = "a/b"; html.entities.html5.clear()
            return seen
    """
    name = api.tool(code)
    assert [api.call(name).result for _ in range(2)] == [['<ns0:b xmlns:ns0="urn:a" />', None, True]] * 2


def test_tarfile_cannot_be_given_other_methods_to_call(api):
    refused = api.save("import tarfile\nclass Mine(tarfile.TarFile): pass\ndef run(): pass")
    assert "cannot subclass TarFile" in refused.error["message"]
    assert api.run("import tarfile\ndef run(): tarfile.TarFile.OPEN_METH['a'] = 'b'").refusal == (
        424,
        "tool_error",
    )
