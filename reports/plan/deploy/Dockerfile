# Written by `perfmodel plan`, which replaces it.
# vLLM with perfmodel's scheduler plug-in. The plug-in has run only under simulated step times, and never on a GPU.
# In this folder, with SOURCE for your copy of perfmodel's source:
#   pip wheel --no-deps SOURCE
#   docker build --tag vllm-perfmodel:plan .
FROM vllm/vllm-openai:v0.35.0
COPY perfmodel-*.whl /tmp/
RUN pip install --no-deps /tmp/perfmodel-*.whl
