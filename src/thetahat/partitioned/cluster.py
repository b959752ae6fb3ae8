"""Files fitted by the workers of a running Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from thetahat.data.files.opening import files_at, parts_of
from thetahat.data.files.parts import ReadOptions
from thetahat.data.files.paths import PathName
from thetahat.data.partitions.sources import Files
from thetahat.errors import DataError

PATIENCE = 10  # seconds to wait for the scheduler to answer, and then for a first worker


@contextmanager
def on_cluster(address: str, path: PathName, **options: Any) -> Iterator[Files]:
    """The `data=` with which the workers of the scheduler at `address` read the files at a path or glob.

    The workers must see the files under the same path. Use the fit inside the block: a profile
    interval, for one, makes further passes. The `options` are those of `read_table`.
    """
    try:
        import distributed
    except ImportError:
        raise DataError("A cluster needs Dask. Install thetahat with its extra, as in pip install '.[dask]'.") from None
    files = Files(parts_of(files_at(path, ReadOptions(**options)), keep=False))
    try:
        client = distributed.Client(address, timeout=PATIENCE, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DataError(
            f"Cannot reach a Dask scheduler at {address!r}: {error}. Start one with `dask scheduler`."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=PATIENCE)
        except TimeoutError:
            raise DataError(
                f"The scheduler at {address} has no workers. Start one with `dask worker {address}`."
            ) from None
        files.client = client
        yield files
