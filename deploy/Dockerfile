# From the clone's root:
#   docker build -f deploy/Dockerfile --build-arg EXTRAS=cuda,serve -t camloom .
#   docker run --gpus all --init --stop-timeout 30 -v ./site:/site:ro -v camloom:/data camloom
# For the console, add: -p 8080:8080 -e CAMLOOM_TOKEN, and after the image's name: --serve 0.0.0.0:8080
FROM python:3.12-slim
ARG EXTRAS=serve
# Triton needs a C compiler.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev fonts-dejavu-core \
    && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml README.md LICENSE /camloom/
COPY src /camloom/src
RUN pip install --no-cache-dir "/camloom[$EXTRAS]"
RUN useradd --create-home --home-dir /data camloom
ENV CAMLOOM_CACHE=/data/cache NUMBA_CACHE_DIR=/data/cache/numba NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
USER camloom
VOLUME /data
ENTRYPOINT ["camloom", "run", "/site/pipeline.yaml", "--state", "/data/state"]
