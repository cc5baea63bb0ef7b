# `tfcontainer build --format docker` stages the files on the host, and builds this once for each
# layer: base, CUDA, TensorFlow, your packages, tfcontainer. It needs no BuildKit and no registry.
ARG BELOW=scratch
FROM ${BELOW} AS layer
COPY layer/ /

# Only the last layer goes on to here.
FROM layer
USER 65534:65534
# Any --user can write there.
ENV HOME=/tmp
WORKDIR /tmp
ENTRYPOINT ["/opt/tf/bin/tfcontainer-entrypoint"]
# The build adds an ENV line, from the defaults.sh that a SIF reads too, and your variables.
