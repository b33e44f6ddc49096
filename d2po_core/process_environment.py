"""Settings that a training process must have in its environment before it starts."""

PROCESS_ENVIRONMENT = {
    # By default glibc hands large blocks back to the system, and every pass pays to have them zeroed again.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**36),
    # Huge pages make first use cheaper; without its small-block caches, the heap fragments less.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0",
    # When another process is busy, two threads can end up on one core, where each spins away the other's time.
    "GOMP_SPINCOUNT": "3000",
    # Micro-batches differ in size, which fragments CUDA's fixed segments.
    "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",
}
