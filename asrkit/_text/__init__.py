"""Text in any language: normalisation, transcripts and n-gram estimation."""
