# A trial: Holdfast reports what it would hold, and holds nothing. Pass this after values.yaml.
sidecars:
  attacher:
    # This replaces the list in values.yaml, so repeat what you have added there.
    additionalArgs:
      - --detach-gate=observe
      - --settle-exempt=drained
      - --http-endpoint=0.0.0.0:3303
