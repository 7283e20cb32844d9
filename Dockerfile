FROM python:3.13-slim-trixie

# Leave out `memory`, and with it torch, if no squad uses it: --build-arg EXTRAS=postgres,s3,web,otel
ARG EXTRAS=all
COPY pyproject.toml README.md /source/
COPY comitia /source/comitia
# The usual build of torch brings CUDA, which is 4.2 GB. For a GPU, name a backend such as cu128.
ARG TORCH_BACKEND=cpu
RUN pip install --no-cache-dir "uv>=0.8" \
    && uv pip install --system --no-cache --compile-bytecode --torch-backend "${TORCH_BACKEND}" "/source[${EXTRAS}]" \
    && pip uninstall --yes uv \
    && rm -r /source \
    && useradd --create-home --uid 1000 comitia \
    && install -d -o comitia /home/comitia/data

USER comitia
WORKDIR /home/comitia
ENV COMITIA_HOME=/home/comitia/data HF_HOME=/home/comitia/data/models COMITIA_LOG_FORMAT=json PYTHONUNBUFFERED=1
CMD ["comitia", "worker", "/squads"]
