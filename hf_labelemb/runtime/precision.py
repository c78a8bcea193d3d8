"""Whether bfloat16 pays on this hardware."""

import torch


def bf16_is_faster(device: torch.device) -> bool:
    """True where the processor has bf16 instructions. Elsewhere bf16 is emulated, and slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
