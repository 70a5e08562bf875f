paceline_layer(commit USES membership)
