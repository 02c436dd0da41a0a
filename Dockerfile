FROM python:3.13-slim

# LightGBM needs OpenMP.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*

COPY . /source
RUN pip install --no-cache-dir --constraint /source/requirements.txt "/source[cluster,traces]" \
    && rm -rf /source \
    && useradd --create-home roost \
    && install --directory --owner roost --mode 700 /data

USER roost
ENV ROOST_HOME=/data
# As `roost up` has them, so that a large request does not fault its memory in anew.
ENV MALLOC_MMAP_THRESHOLD_=4194304 MALLOC_TRIM_THRESHOLD_=16777216
VOLUME /data
EXPOSE 8080 8443 8500
ENTRYPOINT ["roost"]
CMD ["up", "--host=0.0.0.0"]
