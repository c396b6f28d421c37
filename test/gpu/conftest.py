import os


def pytest_configure(config):
    # PoCL builds a kernel four times as fast like this, and keeps it with the tests' other caches.
    os.environ.setdefault("POCL_WORK_GROUP_METHOD", "loops")
    os.environ.setdefault("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")
    os.environ.setdefault("POCL_CACHE_DIR", str(config.rootpath / ".pytest_cache" / "d" / "pocl"))
    # Lavapipe too spends longer optimizing these small kernels than running them.
    os.environ.setdefault("GALLIVM_PERF", "nopt")
    os.environ.setdefault("MESA_SHADER_CACHE_DIR", str(config.rootpath / ".pytest_cache" / "d" / "mesa"))
