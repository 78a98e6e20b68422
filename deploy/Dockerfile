# The image of rayjob.yaml. From the checkout: docker build --file deploy/Dockerfile --tag raydal:0.1.0 .
FROM rayproject/ray:2.61.0-py311-gpu
COPY --chown=ray pyproject.toml README.md /tmp/raydal/
COPY --chown=ray raydal /tmp/raydal/raydal
RUN pip install --no-cache-dir '/tmp/raydal[cluster,optuna]'
