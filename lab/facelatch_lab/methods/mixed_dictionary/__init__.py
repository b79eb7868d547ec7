"""Sparse mixed dictionary learning (Jiao, Di and Liang): a matcher for small galleries with few photos a person."""
