# One image for the API, the workers and the migration. PyTorch from PyPI brings its own CUDA libraries.
FROM python:3.11-slim-bookworm

RUN useradd --uid 1000 --create-home d2po && install -d -o d2po /var/lib/d2po /var/lib/d2po/scratch
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt '/source[mlflow]'

USER 1000
WORKDIR /home/d2po
ENV HF_HOME=/var/lib/d2po/huggingface D2PO_SCRATCH_DIR=/var/lib/d2po/scratch
ENTRYPOINT ["d2po"]
