FROM python:3.11-slim

RUN apt-get update \
    && apt-get install -y --no-install-recommends libportaudio2 \
    && rm -rf /var/lib/apt/lists/*

# For a GPU, build with --build-arg TORCH_INDEX=https://pypi.org/simple
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --no-cache-dir --index-url "$TORCH_INDEX" torch==2.13.0

COPY pyproject.toml README.md LICENSE /src/
COPY duplexlm /src/duplexlm
COPY checkpoints /src/checkpoints
COPY configs /src/configs
RUN pip install --no-cache-dir /src

ENV HF_HOME=/cache/huggingface DUPLEXLM_CACHE=/cache/duplexlm
VOLUME /cache
WORKDIR /data
ENTRYPOINT ["duplexlm"]
CMD ["--help"]
