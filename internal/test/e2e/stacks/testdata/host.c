void Run(void);

int main(void) {
	Run();
	return 0;
}
