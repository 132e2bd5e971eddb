"""Rewrites the shipped kernel fits that are stale: `make fits`."""

from pathlib import Path

from perfmodel.files import atomic_path
from perfmodel.latency.kernels.boosted import fit_key
from perfmodel.latency.kernels.schema import TimingTable
from perfmodel.latency.kernels.stored import SHIPPED_FITS, packed_fit
from perfmodel.latency.layers.fit import shipped_table
from perfmodel.latency.sources import shipped_families
from perfmodel.spec import Gpu, load_hardware
from perfmodel.spec.backend import DEFAULT_BACKEND


def current_fits() -> dict[Path, tuple[TimingTable, Gpu]]:
    """The file that each shipped table should have, with what it is fitted to."""
    found = {}
    for (name, backend), families in shipped_families().items():
        label = name if backend == DEFAULT_BACKEND else f"{name}-{backend}"
        for family in families:
            source = shipped_table(name, family, backend), load_hardware(name).gpu
            found[SHIPPED_FITS / f"{label}.{family}.{fit_key(*source)}.npz"] = source
    return found


def main() -> None:
    current = current_fits()
    for path, source in current.items():
        if not path.exists():
            with atomic_path(path) as scratch:
                scratch.write_bytes(packed_fit(*source))
            print(f"Wrote {path.name}", flush=True)
    for path in set(SHIPPED_FITS.glob("*.npz")) - current.keys():
        path.unlink()
        print(f"Removed {path.name}")


if __name__ == "__main__":
    main()
