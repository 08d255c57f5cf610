"""What both the app and the exported site show. Nothing here imports Streamlit."""
