"""The Streamlit app. It reads stored runs, and never imports torch."""
