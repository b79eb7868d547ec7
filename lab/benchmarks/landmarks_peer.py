"""Our local binary features beside OpenCV's FacemarkLBF: the same patches, the same first guesses, one thread.

    g++ lab/benchmarks/facemark_lbf.cpp -o facemark $(pkg-config --cflags --libs opencv4)
    python lab/benchmarks/landmarks_peer.py DATA/helen WORK --trainer ./facemark --peer-python PEER/bin/python

PEER is an environment of its own with opencv-contrib-python-headless, which clashes with our OpenCV. Models that are
already in WORK are not trained again.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np

BOX = np.array([[32, 48, 96, 96]], np.int32)  # as in facemark_lbf.cpp


def run_peer(work):
    cv2.setNumThreads(1)
    facemark, patches = cv2.face.createFacemarkLBF(), np.load(work / "test.npy")
    facemark.loadModel(str(work / "peer.yaml"))
    start = time.process_time()
    points = [facemark.fit(patch, BOX)[1][0].reshape(-1, 2) for patch in patches]
    np.savez(work / "peer.npz", points=points, seconds=time.process_time() - start)


def main():
    from threadpoolctl import threadpool_limits

    from facelatch_lab.cli.methods import open_analyzer
    from facelatch_lab.methods import fitted
    from facelatch_lab.methods.lbf.cascade import Cascade
    from facelatch_lab.methods.lbf.marked import patches_of, read_marked
    from facelatch_lab.methods.lbf.shapes import as_shapes, errors
    from facelatch_lab.methods.lbf.training import Settings, train

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("helen", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--trainer", required=True)
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--starts", type=int, default=10, help="first guesses for each face, for both")
    options = parser.parse_args()
    work, ours = options.work, options.work / "ours.fit"
    work.mkdir(parents=True, exist_ok=True)
    threadpool_limits(1)
    with open_analyzer(None, "cpu") as analyzer:
        patches, true = patches_of(read_marked(options.helen / "testset", analyzer))
        if not (ours.exists() and (work / "peer.yaml").exists()):
            known, shapes = patches_of(read_marked(options.helen / "trainset", analyzer))
    if not ours.exists():
        ours.write_bytes(fitted.encode(train(known, shapes, Settings(starts=options.starts), np.random.default_rng(0))))
    if not (work / "peer.yaml").exists():
        files = [work / name for name in ("train.u8", "train.f32", "peer.yaml")]
        known.tofile(files[0])
        shapes.tofile(files[1])
        subprocess.run([options.trainer, *files, str(options.starts)], check=True, stdout=subprocess.DEVNULL)
    np.save(work / "test.npy", patches)
    subprocess.run([options.peer_python, __file__, "--peer", work], check=True, stdout=subprocess.DEVNULL)
    peer, cascade, start = np.load(work / "peer.npz"), fitted.load(ours, Cascade), time.process_time()
    results = {"ours": (cascade.in_patches(patches), time.process_time() - start)}
    results["FacemarkLBF"] = as_shapes(peer["points"]), float(peer["seconds"])
    for name, (found, seconds) in results.items():
        print(f"{name:12} error {errors(found, true).mean():.2%}, {len(true) / seconds:,.0f} faces a CPU second")


if __name__ == "__main__":
    run_peer(Path(sys.argv[2])) if sys.argv[1:2] == ["--peer"] else main()
