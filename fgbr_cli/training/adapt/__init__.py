"""Camera-specific weights from unlabelled video (Feris, Datta, Pankanti and Sun)."""
