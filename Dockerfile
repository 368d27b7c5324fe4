FROM python:3.13-slim AS build
WORKDIR /source
COPY requirements.txt .
RUN python -m venv /opt/toolcrib && /opt/toolcrib/bin/pip install --no-cache-dir -r requirements.txt
COPY . .
RUN /opt/toolcrib/bin/pip install --no-cache-dir --no-deps .

FROM python:3.13-slim
COPY --from=build /opt/toolcrib /opt/toolcrib
RUN useradd --uid 10001 --no-create-home toolcrib && install -d -m 700 -o toolcrib -g toolcrib /data
USER 10001
WORKDIR /data
VOLUME /data
ENV PATH=/opt/toolcrib/bin:$PATH TOOLCRIB_DATA_DIR=/data
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["toolcrib"]
CMD ["serve", "--host", "0.0.0.0"]
