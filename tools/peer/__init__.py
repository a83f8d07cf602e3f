"""What the peer benchmarks share, and the parts of torch_peer.py."""
