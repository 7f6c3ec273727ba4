"""`global_shuffle` of TFRecords of 4 kB, from a server on 127.0.0.1 that waits 20 ms a request.

The indexes lie beside the files. The rival knows each record's place, and keeps its connection.
"""

import asyncio
import contextlib
import http.client
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import feedline as fl
from feedline.cli.indexing import write_indexes
from feedline.cli.sources import InputFiles

TARGET = 20
DELAY = 0.02
RECORDS, RECORD_BYTES, FRAME_BYTES = 32_000, 4000, 4016
SHARDS = 1, 32
ROWS, ROWS_BY_HAND, ROUNDS = 4096, 50, 3
RANGE = re.compile(rb"Range: bytes=(\d+)-(\d+)")


class Connection(asyncio.Protocol):
    """Does as little as it can, since the server shares the client's cores."""

    def __init__(self, files):
        self._files, self._received = files, b""

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        *requests, self._received = (self._received + data).split(b"\r\n\r\n")
        for request in requests:
            asyncio.get_running_loop().call_later(DELAY, self._answer, request)

    def _answer(self, request):
        method, path, _ = request.split(b" ", 2)
        data, asked = self._files[path[1:].decode()], RANGE.search(request)
        start, stop = (int(asked[1]), int(asked[2]) + 1) if asked else (0, len(data))
        place = f"206 Partial Content\r\nContent-Range: bytes {start}-{stop - 1}/{len(data)}"
        head = f'HTTP/1.1 {place if asked else "200 OK"}\r\nETag: "1"\r\n'
        head += f"Content-Length: {stop - start}\r\n\r\n"
        self._transport.write(head.encode() + (data[start:stop] if method == b"GET" else b""))


async def serve(folder):
    files = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
    listen = asyncio.get_running_loop().create_server
    server = await listen(lambda: Connection(files), "127.0.0.1", 0, backlog=256)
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
    list(write_indexes(InputFiles([folder], None, {})))
    return names


def by_hand(port, names, order):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        for number in order:
            shard, place = divmod(number, RECORDS // len(names))
            span = f"bytes={place * FRAME_BYTES}-{(place + 1) * FRAME_BYTES - 1}"
            connection.request("GET", f"/{names[shard]}", headers={"Range": span})
            yield connection.getresponse().read()[12:-4]


def rate(records, order):
    """Rows a second, and the processor's seconds for each."""
    start, worked = time.perf_counter(), time.process_time()
    found = list(records)
    seconds, worked = time.perf_counter() - start, time.process_time() - worked
    assert found == list(map(record, order))
    return len(found) / seconds, worked / len(found)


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
