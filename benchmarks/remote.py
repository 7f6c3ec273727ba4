"""`global_shuffle` of TFRecords of 4 kB, from a server on 127.0.0.1 that waits 20 ms a request.

The indexes lie beside the files. The rival knows each record's place, and keeps its connection.
"""

import asyncio
import contextlib
import http.client
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import feedline as fl

TARGET = 20
DELAY = 0.02
RECORDS, RECORD_BYTES, FRAME_BYTES = 64_000, 4000, 4016
SHARDS = 1, 32
ROWS, ROWS_BY_HAND, ROUNDS = 4096, 100, 3


def answer(folder, request):
    method, path, _ = request.split(" ", 2)
    if not (file := Path(folder, os.path.basename(path))).is_file():
        return b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"
    size, asked = file.stat().st_size, re.search(r"(?i)range: bytes=(\d+)-(\d+)", request)
    start, stop = (int(asked[1]), int(asked[2]) + 1) if asked else (0, size)
    place = f"206 Partial Content\r\nContent-Range: bytes {start}-{stop - 1}/{size}"
    head = f'HTTP/1.1 {place if asked else "200 OK"}\r\nETag: "1"\r\nContent-Length: {stop - start}'
    with file.open("rb") as stream:
        stream.seek(start)
        return f"{head}\r\n\r\n".encode() + (stream.read(stop - start) if method == "GET" else b"")


async def serve(folder):
    async def converse(reader, writer):
        endings = OSError, EOFError, asyncio.CancelledError
        with contextlib.closing(writer), contextlib.suppress(*endings):
            while request := await reader.readuntil(b"\r\n\r\n"):
                await asyncio.sleep(DELAY)
                writer.write(answer(folder, request.decode()))

    async with await asyncio.start_server(converse, "127.0.0.1", 0, backlog=256) as server:
        print(server.sockets[0].getsockname()[1], flush=True)
        await asyncio.to_thread(sys.stdin.read)  # Until the benchmark ends.


def record(number):
    return (b"%08d" % number) * (RECORD_BYTES // 8)


def write(folder, shards):
    names = [f"{shard}.tfrecord" for shard in range(shards)]
    for name, numbers in zip(names, np.split(np.arange(RECORDS), shards), strict=True):
        with fl.io.TFRecordWriter(Path(folder, name)) as writer:
            for number in numbers:
                writer.write(record(number))
    command = [sys.executable, "-m", "feedline", "index", f"{folder}/*.tfrecord"]
    subprocess.run(command, check=True, capture_output=True)
    return names


def by_hand(port, names, order):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        for number in order:
            shard, place = divmod(number, RECORDS // len(names))
            span = f"bytes={place * FRAME_BYTES}-{(place + 1) * FRAME_BYTES - 1}"
            connection.request("GET", f"/{names[shard]}", headers={"Range": span})
            yield connection.getresponse().read()[12:-4]


def rate(records, order):
    start = time.perf_counter()
    found = list(records)
    seconds = time.perf_counter() - start
    assert found == list(map(record, order))
    return len(found) / seconds


def measure(shards):
    """The seconds to open the files, feedline's rate in each pass, and the rate by hand."""
    order = [int(x) for x in fl.Dataset.range(RECORDS).global_shuffle(seed=0).take(ROWS)]
    with tempfile.TemporaryDirectory() as folder:
        names = write(folder, shards)
        command = [sys.executable, "-m", "benchmarks.remote", folder]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            port, start = int(server.stdout.readline()), time.perf_counter()
            records = fl.TFRecordDataset([f"http://127.0.0.1:{port}/{name}" for name in names])
            shuffled = records.global_shuffle(seed=0).take(ROWS)
            opening, few = time.perf_counter() - start, order[:ROWS_BY_HAND]
            ours = [rate(shuffled.iterator(epoch=0), order) for _ in range(ROUNDS)]
            return opening, ours, max(rate(by_hand(port, names, few), few) for _ in range(ROUNDS))


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
