import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from edge.backends.cpu import CpuRunner
from edge.backends.trt import TensorRtBackend, engine_problems
from edge.errors import BackendError, BundleError
from export.cli import main
from export.engines import build_engines
from export.engines.int8 import QdqBackend
from tests.fakes.gpu import fake_gpu
from tests.fakes.networks import ENGINES, tiny_bundle
from tests.fakes.tensorrt import VERSIONS


@pytest.fixture(autouse=True)
def default_cache(monkeypatch):
    monkeypatch.delenv("FACELATCH_ENGINES", raising=False)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_bundle(tmp_path_factory.mktemp("bundle"))


@pytest.fixture
def machine():
    with fake_gpu() as machine:
        yield machine


def engines(*args):
    return CliRunner().invoke(main, ["engines", *map(str, args)], catch_exceptions=False)


@pytest.mark.parametrize("version", VERSIONS)
def test_builds_and_runs_fp16_on_each_release(tiny, version):
    images = np.random.default_rng(1).integers(0, 256, (1, 32, 64, 3), np.uint8)
    with fake_gpu(version) as machine:
        reports = list(build_engines(tiny))
        backend = TensorRtBackend(tiny)
        found = backend.load("detector").run(images)
    assert len(reports) == len(machine.trt.builds) == ENGINES
    assert all(1e-5 < report.error < 0.01 for report in reports)  # float32 would be closer
    assert backend.description == f"tensorrt (TensorRT {version}, fp16, Orin)"
    np.testing.assert_allclose(found, CpuRunner(tiny.graph("detector")).run(images), atol=0.01)
    config = machine.trt.builds[0]
    assert ("FP16" in config.flags) == version.startswith("8.")
    assert (config.workspace, config.tactics) == (512 << 20, 0b11000)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_network_that_overflows_fp16_is_built_in_fp32_and_says_so(tmp_path, version):
    bundle, messages = tiny_bundle(tmp_path, gain=60_000), []
    with fake_gpu(version):
        reports = list(build_engines(bundle, progress=messages.append))
        assert "fp16 and fp32" in TensorRtBackend(bundle).description
    assert [report.key.stage for report in reports if report.precision == "fp32"] == ["trunk"]
    assert any("trunk 1x112x112: FP16 was refused" in line and "no finite result" in line for line in messages)


@pytest.mark.parametrize("version", VERSIONS)
def test_int8_engines_stand_beside_the_fp16_ones_and_run_only_when_asked_for(tmp_path, version):
    bundle = tiny_bundle(tmp_path, int8=["trunk"])
    images = np.random.default_rng(1).integers(0, 256, (1, 112, 112, 3), np.uint8)
    with fake_gpu(version) as machine:
        list(build_engines(bundle))
        with pytest.raises(BundleError, match=r"trunk .* has not been built.* --precision int8`"):
            TensorRtBackend(bundle, "int8")
        result = engines("--bundle", bundle.folder, "--precision", "int8", "--json")
        lines = list(map(json.loads, result.stdout.splitlines()))
        assert [(line["stage"], line["precision"]) for line in lines if line["status"] == "built"] == [
            ("trunk", "int8")
        ]
        quick, usual = TensorRtBackend(bundle, "int8"), TensorRtBackend(bundle)
        assert "fp16 and int8," in quick.description and ", fp16," in usual.description
        found, half = quick.load("trunk").run(images), usual.load("trunk").run(images)
    assert machine.trt.builds[-1].flags - {"TF32"} == ({"INT8"} if version.startswith("8.") else set())
    np.testing.assert_allclose(found, QdqBackend(bundle).load("trunk").run(images), atol=1e-4)
    assert 0.005 < np.abs(found - half).max() < 0.1


def test_an_int8_engine_that_disagrees_is_not_replaced_by_another_precision(tmp_path, machine):
    bundle = tiny_bundle(tmp_path, int8=["detector"])
    machine.trt.distort = lambda output, precision: output * (1.1 if precision == "int8" else 1)
    with pytest.raises(BackendError, match="detector 1x32x32: it differs too much"):
        list(build_engines(bundle, precision="int8"))
    assert len(engine_problems(bundle, "int8")) == ENGINES


def test_new_ranges_need_new_engines(tmp_path, machine):
    list(build_engines(tiny_bundle(tmp_path, int8=["trunk"]), precision="int8"))
    (problem,) = engine_problems(tiny_bundle(tmp_path, int8=["trunk"], reach=3.9), "int8")
    assert "trunk" in problem


def spoil_last_slot(output):
    output[3:] = 0
    return output


@pytest.mark.parametrize(
    ("fault", "label"),
    [
        (lambda output: output * 1.1, "detector 1x32x32"),
        (lambda output: output * np.nan, "detector 1x32x32"),
        (spoil_last_slot, "occlusion 4x112x112"),
    ],
)
def test_an_engine_that_disagrees_is_never_saved(tiny, machine, fault, label):
    machine.trt.distort = lambda output, precision: fault(output)
    with pytest.raises(BackendError, match=f"cannot build the engine for {label}: it differs too much"):
        list(build_engines(tiny))
    assert label in engine_problems(tiny)[0]


def test_a_small_error_that_turns_the_embedding_is_refused(tiny, machine):
    direction = np.linalg.svd(tiny.head[:-1], full_matrices=False)[0][:, 0]  # what the head magnifies most

    def turn(output, precision):
        is_half_trunk = output.ndim == 2 and precision == "fp16"
        return output + 0.035 * np.linalg.norm(output) * direction if is_half_trunk else output

    machine.trt.distort, messages = turn, []
    assert [r.key.stage for r in build_engines(tiny, progress=messages.append) if r.precision == "fp32"] == ["trunk"]
    assert any("(3.5" in line and "embeddings at cosine" in line for line in messages)


@pytest.mark.parametrize("call", ["createInferBuilder", "parse", "build_serialized_network"])
def test_a_failed_build_gives_tensorrts_reason_on_one_line_and_keeps_earlier_engines(tiny, machine, call):
    machine.fail(call, after=3, times=2)
    result = engines("--bundle", tiny.folder)
    assert result.exit_code == 2
    assert "cannot build the engine for occlusion 1x112x112" in (line := result.stderr.splitlines()[-1])
    assert line.endswith("injected fault")
    assert len(engine_problems(tiny)) == ENGINES - 3


def test_the_command_builds_once_unless_forced(tiny, machine, private_home):
    def run(*options):
        result = engines("--bundle", tiny.folder, "--json", *options)
        assert result.exit_code == 0
        return [json.loads(line) for line in result.stdout.splitlines()]

    first = run()
    assert [line["status"] for line in first + run()] == ["built"] * ENGINES + ["fresh"] * ENGINES
    assert len(machine.trt.builds) == ENGINES
    assert {line["status"] for line in run("--force")} == {"built"}
    assert [config.timings.known for config in machine.trt.builds] == [*range(ENGINES)] * 2
    assert [line["shape"] for line in first if line["stage"] == "occlusion"] == [[n, 112, 112] for n in (1, 4, 6)]
    assert all(Path(line["path"]).is_file() and Path(line["path"]).is_relative_to(private_home) for line in first)
    assert engines("--bundle", tiny.folder).stdout.count("fresh") == ENGINES


@pytest.mark.parametrize("trouble", [None, "cut off", "create_timing_cache", "set_timing_cache"])
def test_timings_carry_over_between_runs_unless_unusable(tiny, machine, trouble):
    path = next(build_engines(tiny)).path
    if trouble == "cut off":
        next(path.parent.glob("*.timings")).write_bytes(b"FLENG")
    elif trouble:
        machine.fail(trouble)
    path.unlink()
    assert next(build_engines(tiny)).precision == "fp16"
    assert machine.trt.builds[-1].timings.known == (0 if trouble else 1)


def test_a_full_disk_leaves_the_old_engine_whole(tiny, machine, monkeypatch):
    folder = list(build_engines(tiny))[-1].path.parent
    before, replace = set(folder.iterdir()), Path.replace

    def no_room_for_engines(path, target):
        if target.suffix == ".engine":
            raise OSError(28, "No space left on device", str(target))
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", no_room_for_engines)
    result = engines("--bundle", tiny.folder, "--force")
    assert (result.exit_code, "No space left" in result.stderr) == (2, True)
    assert set(folder.iterdir()) == before
    assert engine_problems(tiny) == []


def test_an_unwritable_folder_is_refused_before_any_build(tiny, machine, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FACELATCH_ENGINES", str(tmp_path / "file" / "engines"))
    assert engines("--bundle", tiny.folder).exit_code == 2
    assert machine.trt.builds == []
