# Any Debian-like image that has Python 3.11 or later, with venv.
ARG BASE=docker.io/library/python:3.11-slim

FROM ${BASE} AS build
# The providers whose libraries are installed.
ARG EXTRAS=aliyun,aws,azure,gcp,kuberay,oci,vsphere
RUN python3 -m venv /opt/autoscalerd
COPY pyproject.toml constraints.txt README.md /src/
COPY autoscalerd /src/autoscalerd
RUN /opt/autoscalerd/bin/pip install --no-cache-dir -c /src/constraints.txt "/src[${EXTRAS}]"
RUN /opt/autoscalerd/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
RUN useradd --uid 10001 --home-dir /var/lib/autoscalerd --shell /usr/sbin/nologin autoscalerd \
    && install -d -o 10001 -g 0 -m 770 /var/lib/autoscalerd
COPY --from=build /opt/autoscalerd /opt/autoscalerd
ENV PATH=/opt/autoscalerd/bin:/usr/local/bin:/usr/bin:/bin \
    AUTOSCALERD_LISTEN=0.0.0.0:44217 \
    AUTOSCALERD_STATE_DIR=/var/lib/autoscalerd
# A number, so that Kubernetes can tell that it is not root.
USER 10001
# The only place that is written to.
VOLUME /var/lib/autoscalerd
EXPOSE 44217
HEALTHCHECK --interval=30s --timeout=10s --start-period=20s CMD ["python3", "-c", \
    "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['AUTOSCALERD_LISTEN'].rpartition(':')[2])); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["autoscalerd"]
CMD ["run"]
