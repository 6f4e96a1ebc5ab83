"""The user's own Caffe, driven through child processes."""
