dependencies:
  - jq
