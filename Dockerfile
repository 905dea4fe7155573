FROM python:3.11-slim

# For CUDA, build with --build-arg TORCH_INDEX=https://pypi.org/simple. Those wheels hold its libraries.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu

# On a GPU, torch.compile builds its kernels' launchers with a C compiler.
RUN case "$TORCH_INDEX" in */cpu) compiler= ;; *) compiler=g++ ;; esac \
    && apt-get update \
    && apt-get install -y --no-install-recommends libportaudio2 $compiler \
    && rm -rf /var/lib/apt/lists/*

RUN pip install --no-cache-dir --index-url "$TORCH_INDEX" torch==2.13.0

COPY pyproject.toml README.md LICENSE /src/
COPY duplexlm /src/duplexlm
COPY checkpoints /src/checkpoints
COPY configs /src/configs
RUN pip install --no-cache-dir /src

RUN useradd --create-home --uid 1000 duplexlm && install -d -o duplexlm /cache /data
USER 1000
ENV HF_HOME=/cache/huggingface DUPLEXLM_CACHE=/cache/duplexlm
VOLUME /cache
WORKDIR /data
EXPOSE 8998

# The first start downloads and exports the models.
HEALTHCHECK --start-period=15m --interval=10s --timeout=5s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8998/health', timeout=4)"]
ENTRYPOINT ["duplexlm"]
CMD ["serve", "--host", "0.0.0.0"]
