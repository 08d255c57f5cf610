"""Operations that fuse RoPE with a split, a norm or a cache write."""
