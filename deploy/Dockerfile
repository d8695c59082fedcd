# One image for the scheduler, the workers and the client. From the repository's root:
#
#   docker build --file deploy/Dockerfile --tag dxgb .

# The full image has the C compiler that CleverCSV needs.
FROM python:3.15 AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY dxgb dxgb
RUN python -m venv /opt/dxgb && /opt/dxgb/bin/pip install --no-cache-dir --constraint constraints.txt ".[s3]"

FROM python:3.15-slim
COPY --from=build /opt/dxgb /opt/dxgb
ENV PATH=/opt/dxgb/bin:$PATH
RUN useradd --create-home --uid 1000 dxgb
USER 1000
WORKDIR /home/dxgb
CMD ["dxgb", "--help"]
