FROM python:3.11-slim AS build
RUN pip install --no-cache-dir uv
ENV UV_COMPILE_BYTECODE=1
WORKDIR /opt/isowatch
COPY pyproject.toml uv.lock README.md ./
COPY shared shared
COPY services services
RUN uv sync --frozen --no-dev --no-editable

FROM python:3.11-slim
COPY --from=build /opt/isowatch/.venv /opt/isowatch/.venv
RUN useradd --system --home-dir /var/lib/isowatch isowatch \
    && install -d -m 700 -o isowatch /var/lib/isowatch
ENV PATH=/opt/isowatch/.venv/bin:$PATH ISOWATCH_CONFIG=/etc/isowatch.toml
USER isowatch
WORKDIR /var/lib/isowatch
EXPOSE 8080 11112
ENTRYPOINT ["isowatch"]
CMD ["serve"]
