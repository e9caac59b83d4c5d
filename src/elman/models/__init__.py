"""Networks in torch: backbones, and the models built around them."""
