FROM python:3.13-slim AS build
COPY . /source
RUN python -m venv /opt/cron-runner \
    && /opt/cron-runner/bin/pip install --no-cache-dir '/source[postgres]'

FROM python:3.13-slim
# tini passes signals on, and reaps the processes that servers leave behind.
RUN apt-get update \
    && apt-get install -y --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --user-group --create-home runner \
    && install -d -o runner -g runner /var/lib/cron-runner /var/lib/cron-runner/state
COPY --from=build /opt/cron-runner /opt/cron-runner
# There is no VOLUME line: it would make an anonymous volume, which the next container does not get.
ENV PATH=/opt/cron-runner/bin:$PATH \
    CRON_RUNNER_HOME=/var/lib/cron-runner \
    CRON_RUNNER_REQUIRE_VOLUME=1
USER 10001:10001
WORKDIR /var/lib/cron-runner
ENTRYPOINT ["tini", "--"]
CMD ["cron-runner", "serve", "--listen", "0.0.0.0:9464"]
