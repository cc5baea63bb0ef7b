name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-22.04 # 24.04 restricts the user namespaces that Apptainer needs
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - name: Make room for the images
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc /opt/hostedtoolcache
      - name: Test on Debian 12, whose archive has the Slurms
        run: >-
          docker run --rm --privileged --volume "$PWD:/src:ro" --volume /var/tmp debian:12 bash -ec
          'cp -r /src /tfcontainer && bash /tfcontainer/.ci/run'
