"""A KV connector whose store holds a set number of each prompt's leading tokens."""

from vllm.config import KVTransferConfig
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1, KVConnectorMetadata
from vllm.v1.outputs import KVConnectorOutput


class Loads(KVConnectorMetadata):
    def __init__(self, request_ids):
        self.request_ids = request_ids


class Store(KVConnectorBase_V1):
    """An asynchronous load ends with the step in which it began."""

    def __init__(self, vllm_config, role, kv_cache_config):
        super().__init__(vllm_config, role, kv_cache_config)
        given = vllm_config.kv_transfer_config.kv_connector_extra_config
        self.tokens, self.is_async = given["tokens"], given["is_async"]
        self.loaded, self._started = {}, set()

    def get_num_new_matched_tokens(self, request, num_computed_tokens):
        tokens = max(self.tokens - num_computed_tokens, 0) if request.num_prompt_tokens > self.tokens else 0
        return tokens, self.is_async and tokens > 0

    def update_state_after_alloc(self, request, blocks, num_external_tokens):
        if num_external_tokens:
            self.loaded[int(request.request_id)] = num_external_tokens
            self._started |= {request.request_id} if self.is_async else set()

    def build_connector_meta(self, scheduler_output):
        started, self._started = self._started, set()
        return Loads(started)

    def finished_loads(self, batch):
        return KVConnectorOutput(finished_recving=batch.kv_connector_metadata.request_ids)

    start_load_kv = wait_for_layer_load = save_kv_layer = wait_for_save = None


def with_store(config, tokens, is_async):
    config.scheduler_config.disable_hybrid_kv_cache_manager = True
    config.kv_transfer_config = KVTransferConfig(
        kv_connector="Store",
        kv_connector_module_path=__name__,
        kv_role="kv_both",
        kv_connector_extra_config={"tokens": tokens, "is_async": is_async},
    )
    return config
