"""SGLang's and TensorRT-LLM's schedulers, as the reference simulator runs them."""

import math

from tests.sim.reference_policies import Fcfs


class Sglang(Fcfs):
    prefill_first = True

    def __init__(self):
        self.estimates = {}
        """By replica: the share of their output that decodes were expected to use, and at which step."""

    def order(self, replica, request):
        return 0, replica.now_s if request.preemptions else request.arrival_s

    def batch(self, replica):
        request, most = super().batch(replica)
        fresh = 0.7 * 0.3 if replica.cluster.deployment.dp > 1 else 0.7
        if not replica.running:
            self.estimates[replica] = fresh, replica.steps
        if request is None or request in replica.running or not replica.running:
            return request, most
        first, since = self.estimates.get(replica, (0.7, 0))
        ratio = max(first - (replica.steps - since) * (fresh - fresh * 0.14) / 600, fresh * 0.14)
        left = {r: min(r.output - r.generated, 4096) for r in [request, *replica.running]}
        likely = sum(left.pop(r) for r in replica.decodes)
        if replica.fits(request, request.context + sum(left.values()) + int(likely * ratio)):
            return request, most
        replica.events["no room for outputs"] += replica.fits(request, request.context)
        return None, 0

    def victim(self, replica):
        victim = min(reversed(replica.running), key=lambda r: (r.generated, -r.input))
        rest = [r for r in replica.running if r is not victim]
        ratio = sum(r.generated + 20 for r in rest) / (sum(r.output for r in rest) + 1)
        self.estimates[replica] = min(1, ratio), replica.steps
        return victim


class Trtllm(Fcfs):
    def batch(self, replica):
        request, most = super().batch(replica)
        deployment = replica.cluster.deployment
        if request is None:
            return None, 0
        runs = [r for r in replica.cluster.requests if r.input + r.output <= deployment.longest_request]
        full_batch = (replica.seats - 1) * (1 + deployment.draft_tokens)
        if max(r.input for r in runs) + full_batch <= deployment.chunk and request.expected > replica.budget:
            replica.events["a prompt waits whole"] += 1
            return None, 0
        if request in replica.running:
            return request, most

        def blocks_at_the_end(r):
            tokens = r.input + r.output - 1 + deployment.draft_tokens
            return [r.block(index) for index in range(math.ceil(tokens / deployment.block_size))]

        unended = [r for r in [request, *replica.running] if r not in replica.ended]
        blocks = [block for r in unended for block in blocks_at_the_end(r)]
        if replica.memory.fits(blocks + replica.memory.windows(request)):
            return request, most
        replica.events["no room for outputs"] += replica.fits(request, request.context)
        return None, 0
