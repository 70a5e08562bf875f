"""C programs whose header is older or newer than the library's."""

import ctypes
import re
import subprocess

import pytest
from safetensors.numpy import load_file

from e2e.harness import scripted, traces
from e2e.harness.program import BAD_INPUT, LIBRARY, ROOT
from e2e.harness.trainer import BINDING

TODAY = ROOT / "trainer"
RELEASES = {path.parent.name: path for path in sorted(ROOT.glob("e2e/releases/*/include"))}
HEADERS = ("paceline.h", "paceline_gpu.h")
STRUCT = re.compile(r"typedef struct \{(?P<body>[^}]*)\} paceline_(?P<name>\w+);")

# For a header that is shorter than any release's: the first line that each of these structs lacks.
CUT_AT = {
    "optimizer": "const char* options",
    "tensor": "uint64_t evict_after",
    "declaration": "uint8_t shuffle",
    "stage": "uint8_t shuffle",
    "task": "uint64_t batch",
    "outcome": "const uint64_t* updates",
}


def code_of(header):
    return re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.DOTALL)


def structs_in(folder):
    """Each struct's declarations of fields, in order."""
    code = "".join(code_of(folder / header) for header in HEADERS)
    return {
        struct["name"]: [" ".join(line.split()) for line in struct["body"].split(";")[:-1]]
        for struct in STRUCT.finditer(code)
    }


def write_headers(folder, change):
    """Today's headers, with `change(name, body)` as the body of each struct."""

    def changed(struct):
        return struct[0].replace(struct["body"], change(struct["name"], struct["body"]))

    for header in HEADERS:
        (folder / header).write_text(STRUCT.sub(changed, code_of(TODAY / header)))
    return folder


def build(source, headers, folder, *flags):
    libraries = ["-L", LIBRARY.parent, "-lpaceline", f"-Wl,-rpath,{LIBRARY.parent}"]
    program = folder / source.stem
    subprocess.run(["cc", source, "-I", headers, *flags, *libraries, "-o", program], check=True)
    return program


def build_trainer(headers, folder, *flags):
    return build(TODAY / "testing/every_struct.c", headers, folder, "-Wall", "-Werror", *flags)


@pytest.fixture(scope="module")
def newer_trainer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("newer")
    write_headers(folder, lambda _, body: body + "uint64_t future;")
    return build_trainer(folder, folder, "-DHAS_FUTURE_FIELDS")


@pytest.fixture
def start(launch):
    def start(*command):
        fields = {"microBatches": 1, "profile": {"steps": [1]}}
        spec = scripted.spec(list(map(str, command)), workers=1, servers=1, **fields)
        device = LIBRARY.with_name("libpaceline_stand_in.so")
        return launch(spec, wrapper=["env", f"PACELINE_DEVICE_LIBRARY={device}"])

    return start


def check_trained(run):
    """The program takes 4 steps of SGD on constant gradients, at the rates 1 and 0.5."""
    run.expect(0)
    weights = load_file(run.out.model)
    assert (weights["a"].tolist(), weights["b"].tolist()) == ([4, 8], [6, 10, 14])
    assert run.out.result()["metrics"] == pytest.approx({"row7": 18, "row9": 18})
    first, second = traces.Trace.load(traces.paths(run.out.path)[1]["trainer-0"]).of("operator")
    assert (first["name"], first["dur"]) == ("first", 1)
    assert (second["name"], second["dur"], second["args"]) == ("second", 2, {"x": "1", "y": "2"})


@pytest.mark.parametrize("release", RELEASES)
def test_a_program_built_with_a_releases_header_trains(start, tmp_path, release):
    check_trained(start(build_trainer(RELEASES[release], tmp_path)))


def test_its_source_trains_with_todays_header(start, tmp_path):
    check_trained(start(build_trainer(TODAY, tmp_path)))


def test_a_program_with_shorter_structs_trains(start, tmp_path):
    def shortened(name, body):
        return body[: body.index(CUT_AT[name])] if name in CUT_AT else body

    check_trained(start(build_trainer(write_headers(tmp_path, shortened), tmp_path)))


def test_a_program_with_longer_structs_trains_while_it_leaves_the_new_fields_zero(
    start, newer_trainer
):
    check_trained(start(newer_trainer))


@pytest.mark.parametrize("name", [name for name in BINDING["STRUCTS"] if name != "task"])
def test_a_field_that_the_library_lacks_is_refused(start, newer_trainer, name):
    console = start(newer_trainer, name).expect(BAD_INPUT)

    assert f"sets a field of paceline_{name} that this libpaceline lacks" in console


def test_a_struct_whose_size_the_program_has_not_given_is_refused():
    library = ctypes.CDLL(str(LIBRARY))
    library.paceline_error.restype = ctypes.c_char_p
    sizes = BINDING["Sizes"].from_buffer_copy(BINDING["SIZES"])
    sizes.sizes = BINDING["Sizes"].tensor.offset
    table, zero = ctypes.byref(BINDING["Tensor"]()), ctypes.c_uint64()

    result = library.paceline_first_rows_sized(zero, table, None, zero, None, ctypes.byref(sizes))

    assert result == -1
    assert library.paceline_error() == b"paceline_sizes lacks the size of paceline_tensor"


@pytest.mark.parametrize("release", RELEASES)
def test_structs_have_grown_only_by_fields_of_8_bytes_at_their_ends(release):
    today, released = structs_in(TODAY), structs_in(RELEASES[release])
    assert released
    for name, fields in released.items():
        assert today[name][: len(fields)] == fields
        for added in today[name][len(fields) :]:
            assert re.fullmatch(r"(u?int64_t|double) [\w, ]+|[\w *]+\* \w+", added), name


def test_pythons_structs_are_the_headers(tmp_path):
    structs = BINDING["STRUCTS"] | {"sizes": BINDING["Sizes"]}
    assert structs.keys() == structs_in(TODAY).keys()
    facts = []
    for name, struct in structs.items():
        facts.append(f"sizeof(paceline_{name}) == {ctypes.sizeof(struct)}")
        facts.append(f"paceline_header_sizes()->{name} == {getattr(BINDING['SIZES'], name)}")
        for field, _ in struct._fields_:
            place = getattr(struct, field)
            facts.append(f"offsetof(paceline_{name}, {field}) == {place.offset}")
            facts.append(f"sizeof(((paceline_{name}*)0)->{field}) == {place.size}")
    includes = "".join(f"#include <{name}>\n" for name in ("assert.h", "stddef.h", *HEADERS))
    checks = "".join(f"assert({fact});\n" for fact in facts)
    (tmp_path / "layouts.c").write_text(f"{includes}int main(void) {{\n{checks}}}\n")

    subprocess.run([build(tmp_path / "layouts.c", TODAY, tmp_path)], check=True)
