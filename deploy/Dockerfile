# From the repository's root: docker build -f deploy/Dockerfile -t meshbroker .

FROM python:3.11-bookworm AS build
WORKDIR /source
COPY pyproject.toml setup.py README.md ./
COPY meshbroker meshbroker
# The last step fails the build if the core fell back to plain Python.
RUN python -m venv /opt/meshbroker \
    && /opt/meshbroker/bin/pip install --no-cache-dir '.[postgres]' \
    && /opt/meshbroker/bin/meshbroker --version | grep -F "(compiled)"

FROM python:3.11-slim-bookworm
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin meshbroker \
    && install -d -m 700 -o meshbroker -g meshbroker /etc/meshbroker /var/lib/meshbroker
COPY --from=build /opt/meshbroker /opt/meshbroker
ENV PATH=/opt/meshbroker/bin:$PATH
USER 10001:10001
# Commands look for ./node.toml, so `docker exec NAME meshbroker status` needs no option.
WORKDIR /etc/meshbroker
VOLUME /var/lib/meshbroker
EXPOSE 5671 5672 15672
# Status 6 is a running node with a problem, such as a neighbour that is down.
HEALTHCHECK --interval=15s --timeout=10s --start-period=1m CMD meshbroker status || [ $? -eq 6 ]
ENTRYPOINT ["meshbroker"]
CMD ["run", "node.toml"]
