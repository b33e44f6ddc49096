"""Starts one node's ranks with torchrun."""

import sys
from pathlib import Path

from workers.scratch import Scratch


def main() -> None:
    meeting_point, listener, node, nodes, ranks, *runner = sys.argv[1:]
    Scratch(Path(runner[1])).exit_with_supervisor()

    from torch.distributed import TCPStore
    from torch.distributed.run import main as torchrun

    address, _, port = meeting_point.rpartition(":")
    # Left to itself torchrun listens on every interface. It reuses a store that is already on its port.
    store = node == "0" and TCPStore(
        address, int(port), is_master=True, wait_for_workers=False, multi_tenant=True, master_listen_fd=int(listener)
    )
    shape = [f"--nnodes={nodes}", f"--node-rank={node}", f"--nproc-per-node={ranks}"]
    torchrun(
        [*shape, f"--master-addr={address}", f"--master-port={port}", f"--log-dir={runner[1]}", "--module", *runner]
    )
    del store


if __name__ == "__main__":
    main()
