"""What every layer needs: addresses, deadlines, element types, layouts, memory and threads."""
