"""What the pages show, worked out from stored runs. Nothing here imports Streamlit."""
