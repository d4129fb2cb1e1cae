"""The variables that Dask's nanny gives a worker. A worker on offerd has no nanny."""

import os

import dask.config

# The seed that a nanny uses, so that a job gives here just what it gives on a local cluster.
HASH_SEED = "6640"


def nanny_variables() -> dict[str, str]:
    """Returns the variables of Dask's configuration, and a seed for Python's hashes.

    Dask's defaults give each BLAS library one thread, and have malloc return freed memory. With no
    shared seed, each worker hashes a string differently, and a shuffle splits one group into
    several. As with the nanny, a variable of this process outranks the configuration.
    """
    configured = {
        **dask.config.get("distributed.nanny.pre-spawn-environ"),
        **dask.config.get("distributed.nanny.environ"),
    }
    variables = {
        name: os.environ.get(name, str(value))
        for name, value in {"PYTHONHASHSEED": HASH_SEED, **configured}.items()
        if value is not None
    }
    # Python takes "random", or an empty value, to mean a new seed for each process.
    if not variables.get("PYTHONHASHSEED", "").isdigit():
        variables["PYTHONHASHSEED"] = HASH_SEED
    return variables
